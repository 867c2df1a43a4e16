"""What a run learns of each training photo beside the scene: the errors of its pose and of its colours."""
