//go:build !linux

package local

func threadID() int { return 0 }
