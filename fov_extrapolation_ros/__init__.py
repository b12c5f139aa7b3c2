"""Perception that lets a robot with one narrow camera see wider."""
