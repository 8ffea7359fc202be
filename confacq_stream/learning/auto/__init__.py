"""The `auto` model: several learners, weighted by how well each predicts unseen labels.

`stack.py` puts the learners together. Everything works on plain arrays, but for `model.py`, which
fits the stack to the rest of the package.
"""
