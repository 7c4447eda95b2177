import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ApplicationSubmissionContext;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.api.records.FinalApplicationStatus;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.client.api.AMRMClient;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.util.Records;

/**
 * An unmanaged master on Hadoop's own client. For each line of input it gets one container and
 * releases it, and prints the nanoseconds and the calls that getting it took.
 */
public final class Allocate {
  private Allocate() {}

  /** Runs until its input ends. */
  public static void main(String[] args) throws Exception {
    YarnConfiguration conf = new YarnConfiguration();
    try (YarnClient client = YarnClient.createYarnClient();
        AMRMClient<AMRMClient.ContainerRequest> master = AMRMClient.createAMRMClient()) {
      client.init(conf);
      client.start();
      ApplicationSubmissionContext app =
          client.createApplication().getApplicationSubmissionContext();
      app.setUnmanagedAM(true);
      app.setAMContainerSpec(Records.newRecord(ContainerLaunchContext.class));
      ApplicationId id = client.submitApplication(app);
      UserGroupInformation.getCurrentUser().addToken(client.getAMRMToken(id));
      master.init(conf);
      master.start();
      master.registerApplicationMaster("", -1, "");
      BufferedReader input =
          new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
      while (input.readLine() != null) {
        obtain(master);
      }
      master.unregisterApplicationMaster(FinalApplicationStatus.SUCCEEDED, "", "");
    }
  }

  private static void obtain(AMRMClient<AMRMClient.ContainerRequest> master) throws Exception {
    AMRMClient.ContainerRequest request =
        new AMRMClient.ContainerRequest(
            Resource.newInstance(128, 1), null, null, Priority.newInstance(1));
    final long start = System.nanoTime();
    master.addContainerRequest(request);
    Container granted = null;
    int calls = 0;
    for (; granted == null; calls++) {
      granted = master.allocate(0).getAllocatedContainers().stream().findFirst().orElse(null);
    }
    final long took = System.nanoTime() - start;
    master.removeContainerRequest(request);
    master.releaseAssignedContainer(granted.getId());
    master.allocate(0);
    System.out.println(took + " " + calls);
  }
}
