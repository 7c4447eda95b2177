package framework

import (
	mesos "github.com/mesos/mesos-go/api/v1/lib"
)

// socketDir is where a node that runs as root serves its host's daemons.
const socketDir = "/run/sluice"

// imageAdvice is for a launch that failed for want of socketDir.
const imageAdvice = "start the agent with --host_path_volume_force_creation=" + socketDir

// inImage has an executor run in a Docker image, under the Mesos containerizer.
// Mesos itself mounts the sandbox, the container's cgroups and the host's resolver files there.
func inImage(executor *mesos.ExecutorInfo, image string) {
	// The program is in the sandbox, but an image's WORKDIR replaces that as the working directory.
	executor.Command.Value = new(`cd "$MESOS_SANDBOX" && ` + executor.Command.GetValue())
	executor.Container = &mesos.ContainerInfo{
		Type: mesos.ContainerInfo_MESOS.Enum(),
		Mesos: &mesos.ContainerInfo_MesosInfo{
			Image: &mesos.Image{Type: mesos.Image_DOCKER.Enum(), Docker: &mesos.Image_Docker{Name: image}},
		},
		Volumes: []mesos.Volume{
			// Work runs as its owner, whose account is the host's.
			fromHost("/etc/passwd", mesos.RO), fromHost("/etc/group", mesos.RO),
			fromHost(socketDir, mesos.RW),
		},
	}
}

func fromHost(path string, mode mesos.Volume_Mode) mesos.Volume {
	return mesos.Volume{ContainerPath: path, HostPath: &path, Mode: &mode}
}
