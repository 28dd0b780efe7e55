"""Pairton, as in Hermansen, Scheulen and Golling, arXiv:2608.14278.

``features``     the inputs of jets and jet pairs (section III, Model Architecture)
``pairformer``   the pairformer (section III and appendix B)
``graphs``       adjacency matrices and their masks (section III, Graph Representation)
``loss``         the masked cross-entropy (section III, Masked Denoising Formulation)
``decoder``      the greedy reconstruction (appendix D)
``network``      all of these together

``calibration`` is not the paper's: it gives the chosen candidates their probabilities.
"""
