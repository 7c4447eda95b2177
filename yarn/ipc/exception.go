package ipc

import (
	"errors"
	"fmt"

	"github.com/sluice-scheduler/sluice/yarn/hadoop"
)

// Class is the Java class of an exception, which decides what a client does about it.
type Class string

const yarnExceptions = "org.apache.hadoop.yarn.exceptions."

// The classes that Sluice throws.
const (
	Yarn                   Class = yarnExceptions + "YarnException"
	ApplicationNotFound    Class = yarnExceptions + "ApplicationNotFoundException"
	AttemptNotFound        Class = yarnExceptions + "ApplicationAttemptNotFoundException"
	ContainerNotFound      Class = yarnExceptions + "ContainerNotFoundException"
	MasterNotRegistered    Class = yarnExceptions + "ApplicationMasterNotRegisteredException"
	InvalidMasterRequest   Class = yarnExceptions + "InvalidApplicationMasterRequestException"
	InvalidResourceRequest Class = yarnExceptions + "InvalidResourceRequestException"
	InvalidBlacklist       Class = yarnExceptions + "InvalidResourceBlacklistRequestException"
	InvalidRelease         Class = yarnExceptions + "InvalidContainerReleaseException"
	Retriable              Class = "org.apache.hadoop.ipc.RetriableException"
	NoSuchMethod           Class = "org.apache.hadoop.ipc.RpcNoSuchMethodException"
	NoSuchProtocol         Class = "org.apache.hadoop.ipc.RpcNoSuchProtocolException"
	ServerFault            Class = "org.apache.hadoop.ipc.RpcServerException"
	AccessDenied           Class = "org.apache.hadoop.security.AccessControlException"
	InvalidToken           Class = "org.apache.hadoop.security.token.SecretManager$InvalidToken"
)

// Exception is an error as it crosses the wire.
type Exception struct {
	Class   Class
	Message string
}

func (e *Exception) Error() string { return e.Message }

// Errorf returns an exception of the class.
func (c Class) Errorf(format string, args ...any) error {
	return &Exception{c, fmt.Sprintf(format, args...)}
}

// ClassOf returns Yarn for an error that is no exception.
func ClassOf(err error) Class {
	if exception, ok := errors.AsType[*Exception](err); ok {
		return exception.Class
	}
	return Yarn
}

func (c Class) detail(fatal bool) hadoop.RpcResponseHeaderProto_RpcErrorCodeProto {
	switch {
	case fatal && (c == InvalidToken || c == AccessDenied):
		return hadoop.RpcResponseHeaderProto_FATAL_UNAUTHORIZED
	case fatal:
		return hadoop.RpcResponseHeaderProto_FATAL_DESERIALIZING_REQUEST
	case c == NoSuchMethod:
		return hadoop.RpcResponseHeaderProto_ERROR_NO_SUCH_METHOD
	case c == NoSuchProtocol:
		return hadoop.RpcResponseHeaderProto_ERROR_NO_SUCH_PROTOCOL
	}
	return hadoop.RpcResponseHeaderProto_ERROR_APPLICATION
}
