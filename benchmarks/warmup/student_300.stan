// High dimension, with nearly independent coordinates.
transformed data { int D = 300; vector[D] scale = linspaced_vector(D, 0.5, 5); }
parameters { vector[D] x; }
model { x ~ student_t(30, 1, scale); }
