"""A mutation campaign: seeded faults in kernels that are proved, with each verdict checked on the emulator."""
