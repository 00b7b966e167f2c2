"""Many cases at once: finding them, running each in a process of its own, and reporting on them all."""
