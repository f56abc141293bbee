"""Human studies: their design, their pages, their answers and their statistics."""
