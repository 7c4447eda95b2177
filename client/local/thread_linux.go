package local

import "syscall"

func threadID() int { return syscall.Gettid() }
