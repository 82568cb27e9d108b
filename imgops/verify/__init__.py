"""--verify: every result again, with OpenCV and none of the core's arithmetic."""
