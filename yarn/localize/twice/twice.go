// Package twice lets one program have Hadoop's messages twice: the HDFS client's and package hadoop's have the same
// protobuf names, at which the registry panics unless its documented variable says otherwise. Neither looks a message up by name.
//
// This package is initialised first because it imports only os, and its path sorts before protobuf's.
package twice

import "os"

const variable = "GOLANG_PROTOBUF_REGISTRATION_CONFLICT"

var before, wasSet = os.LookupEnv(variable)

func init() { _ = os.Setenv(variable, "ignore") }

// Registered puts the environment back, for the sake of child processes. Call it from a package that imports both.
func Registered() {
	if _ = os.Unsetenv(variable); wasSet {
		_ = os.Setenv(variable, before)
	}
}
