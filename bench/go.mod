module github.com/sluice-scheduler/sluice/bench

go 1.26.0

require (
	github.com/google/uuid v1.6.0
	github.com/mesos/mesos-go v0.0.11
	github.com/prometheus/procfs v0.23.0
	github.com/sluice-scheduler/sluice v0.0.0
	golang.org/x/sync v0.25.0
)

require (
	connectrpc.com/connect v1.21.1 // indirect
	github.com/cenkalti/backoff/v4 v4.3.0 // indirect
	github.com/gogo/protobuf v1.3.2 // indirect
	github.com/pquerna/ffjson v0.0.0-20190930134022-aa0246cd15f7 // indirect
	go.etcd.io/bbolt v1.5.1 // indirect
	golang.org/x/sys v0.51.0 // indirect
	google.golang.org/protobuf v1.36.12 // indirect
)

replace github.com/sluice-scheduler/sluice => ../
