# Settings of the Sluice resource manager. /usr/share/doc/sluice/docs/reference/configuration.md lists them all.
# Set the master, check this file with `sluice config check`, then run `systemctl enable --now sluice`.

# HOST:PORT, several with commas, or a zk:// address.
#master: zk://zk1:2181,zk2:2181,zk3:2181/mesos

# The Mesos principal and its secret, in a file that only the user sluice can read.
#mesos_credential_file: /etc/sluice/mesos

# Queues, in the format of Hadoop's fair scheduler.
#queues: /etc/sluice/fair-scheduler.xml

# The most that Sluice holds of the cluster.
#ceiling: {cpu: 16, mem: 64G}
