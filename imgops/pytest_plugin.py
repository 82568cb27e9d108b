"""The pytest fixture `image_snapshot`."""
