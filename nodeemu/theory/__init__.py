"""The closed form of diffusion LMS with quantized messages and failing links."""
