"""Run-time code of --tuned files. The guard and the Function serve --native too."""
