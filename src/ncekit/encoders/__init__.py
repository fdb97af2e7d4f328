"""What turns an item into features: the `Encoder` type, and the classic encoders."""
