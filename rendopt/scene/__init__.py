"""Meshes, cameras, lights and scenes as tensors. The conventions are in docs/conventions.md."""
