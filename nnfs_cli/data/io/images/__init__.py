"""Read images into a table with a file name, a uint8 array and a label in each row.

This module recognizes image file names without importing Pillow.
"""

import re

SUFFIXES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif")
IDX_IMAGES_PATTERN = re.compile(r"(?i)(?!\.)(.*)images[-._]idx[34][-._]ubyte(\.gz)?")


def is_image_file_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) or bool(IDX_IMAGES_PATTERN.fullmatch(name))
