"""What every operator's float64 reference is built from: arrays, input sets, and the errors of rows."""
