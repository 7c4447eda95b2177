package main

import _ "github.com/sluice-scheduler/sluice/internal/quickstart" // See there.
