"""Cameras, poses, warping and triangulation as pure functions. docs/architecture.md has the conventions."""
