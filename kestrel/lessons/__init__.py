"""Lessons: learned from evidence, used in their scope, judged at each use, and retired."""
