"""Replays strong models' recorded retail conversations through the retail team, over loopback HTTP."""
