"""The figures. Each is drawn from one sweep, so none mixes devices, timers, loads or caches."""
