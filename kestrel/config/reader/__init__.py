"""Reads what operators write into a model, or into every mistake with its place.

Bytes become text (`text`), text becomes a tree that remembers its lines (`tree`), and the tree is
read as the model's fields ask (`draft`). YAML never guesses a type, so `ON` stays a ticker.
"""
