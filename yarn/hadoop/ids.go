// Package hadoop has Hadoop's messages, and how its ids, resources and exit statuses correspond to Sluice's.
package hadoop

import "fmt"

// The protocols' names on the wire.
const (
	ClientProtocol    = "org.apache.hadoop.yarn.api.ApplicationClientProtocolPB"
	MasterProtocol    = "org.apache.hadoop.yarn.api.ApplicationMasterProtocolPB"
	ContainerProtocol = "org.apache.hadoop.yarn.api.ContainerManagementProtocolPB"
)

// SequenceBits is how much of a container's number is its sequence. The rest is its epoch.
const SequenceBits = 40

// Text is the id as Hadoop prints it.
func (x *ApplicationIdProto) Text() string {
	return fmt.Sprintf("application_%d_%04d", x.GetClusterTimestamp(), x.GetId())
}

// Text is the id as Hadoop prints it.
func (x *ApplicationAttemptIdProto) Text() string {
	app := x.GetApplicationId()
	return fmt.Sprintf("appattempt_%d_%04d_%06d", app.GetClusterTimestamp(), app.GetId(), x.GetAttemptId())
}

// Text is the id as Hadoop prints it.
func (x *ContainerIdProto) Text() string {
	attempt, epoch := x.GetAppAttemptId(), ""
	if number := x.GetId() >> SequenceBits; number > 0 {
		epoch = fmt.Sprintf("e%02d_", number)
	}
	app := attempt.GetApplicationId()
	return fmt.Sprintf("container_%s%d_%04d_%02d_%06d", epoch, app.GetClusterTimestamp(), app.GetId(), attempt.GetAttemptId(), x.GetId()&(1<<SequenceBits-1))
}

// ParseApplicationID reads what Text writes.
func ParseApplicationID(text string) (*ApplicationIdProto, error) {
	id := &ApplicationIdProto{ClusterTimestamp: new(int64), Id: new(int32)}
	if _, err := fmt.Sscanf(text, "application_%d_%d", id.ClusterTimestamp, id.Id); err != nil || id.Text() != text {
		return nil, fmt.Errorf("%.80q is not an application's id, such as application_1700000000000_0001", text)
	}
	return id, nil
}
