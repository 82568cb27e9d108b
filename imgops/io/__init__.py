"""Files: finding them, reading and writing their formats, and publishing outputs safely."""
