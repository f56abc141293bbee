"""Hand-written gradients and private operators of torch, for speed. No method needs them."""
