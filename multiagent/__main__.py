from multiagent.cli import main

main()
