"""Operations on triangle meshes given as plain arrays."""
