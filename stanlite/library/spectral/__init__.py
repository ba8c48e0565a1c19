"""The QR, singular value, eigenvalue and Schur decompositions, of real and complex matrices."""
