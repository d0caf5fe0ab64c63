"""Files in users' repositories: headers, safe writes, settings and sync."""
