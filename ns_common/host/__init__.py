"""nerfstudio's side: its dataparsers, its trainer and the run folder."""
