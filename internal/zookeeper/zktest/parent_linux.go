package zktest

import "syscall"

// dieWithParent keeps a test that times out from leaving its server behind.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
