"""The joint method, which is not the paper's: one softmax over all assignments of an event.

``features``          inputs of jets, pairs and candidates
``message_passing``   the trunk
``scores``            a score for every candidate, and for every way to be partly matched
``reranking``         corrections to the scores of the best few assignments
``posterior``         probabilities of assignments and of candidates
``loss``              minus the log likelihood of the truth
``network``           all of these together
"""
