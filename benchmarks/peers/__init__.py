"""multiagent and its peers on the same jobs, against a scripted model on loopback."""
