"""Frozen networks on whole images: masks, confusion matrices and pictures."""
