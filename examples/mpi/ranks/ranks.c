/* Each rank prints its lease, its daemon's pid and its cgroups; then rank 0 prints the sum of all ranks. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank = 0;
    int sum = 0;
    char cgroups[4096] = "";
    const char *lease = getenv("SLUICE_LEASE");

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    FILE *file = fopen("/proc/self/cgroup", "r");
    if (file != NULL) {
        cgroups[fread(cgroups, 1, sizeof cgroups - 1, file)] = '\0';
        fclose(file);
    }
    for (char *end = strchr(cgroups, '\n'); end != NULL; end = strchr(end, '\n')) {
        *end = ';';
    }
    printf("rank %d lease %s daemon %d cgroups %s\n", rank, lease != NULL ? lease : "none", (int)getppid(), cgroups);
    MPI_Reduce(&rank, &sum, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        printf("sum %d\n", sum);
    }
    return MPI_Finalize();
}
