/* churn MOUNT MOUNT: works on one export through two mounts, and fails if any call does.
 *
 * Four processes make, link, rename and remove names that no other uses. Two more take turns at a directory, which
 * they use as a mutex. For each process id on standard input, it waits until all six are at work, waits a random
 * moment longer, kills that process and says so. At the end of the input it prints what was done. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { NAMERS = 4, WORKERS = NAMERS + 2 };

static struct {
    atomic_long calls[WORKERS], turns, errors;
    atomic_int holders, is_over;
} *shared;
static int worker;

static void fail(const char *what, const char *why) {
    fprintf(stderr, "worker %d: %s: %s\n", worker, what, why);
    shared->errors++;
}

#define CHECK(call) (((call) < 0 ? fail(#call, strerror(errno)) : (void)0), shared->calls[worker]++)

static void use_names(long round) {
    char dir[40], file[50], linked[50], moved[50], symbolic[50], pipe[50];
    sprintf(dir, "%d-%ld", worker, round);
    sprintf(file, "%s/file", dir);
    sprintf(linked, "%s/linked", dir);
    sprintf(moved, "%s.moved", dir);
    sprintf(symbolic, "%s/symbolic", dir);
    sprintf(pipe, "%s/pipe", dir);
    CHECK(mkdir(dir, 0777));
    CHECK(close(open(file, O_CREAT | O_EXCL | O_WRONLY, 0666)));
    CHECK(link(file, linked));
    CHECK(symlink("file", symbolic));
    CHECK(mkfifo(pipe, 0666));
    CHECK(rename(linked, moved));
    const char *made[] = {dir, moved, pipe};
    for (int at = 0; at < 3; at++) {
        struct stat found = {0};
        CHECK(stat(made[at], &found));
        if ((found.st_mode & 0666) != 0666) fail(made[at], "it has another mode");
    }
    CHECK(unlink(file));
    CHECK(unlink(moved));
    CHECK(unlink(symbolic));
    CHECK(unlink(pipe));
    CHECK(rmdir(dir));
}

static void take_turn(void) {
    int taken = mkdir("mutex", 0777);
    shared->calls[worker]++;
    if (taken < 0) {
        if (errno != EEXIST) fail("mkdir mutex", strerror(errno));
        return;
    }
    if (shared->holders++ > 0) fail("mutex", "both hold it");
    usleep(2000);
    shared->holders--;
    shared->turns++;
    CHECK(rmdir("mutex"));
}

static void wait_until_all_work(void) {
    long before[WORKERS];
    for (int at = 0; at < WORKERS; at++) before[at] = shared->calls[at];
    for (int at = 0; at < WORKERS; at++)
        while (shared->calls[at] < before[at] + 2) usleep(5000);
}

int main(int count, char **arguments) {
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (count != 3 || shared == MAP_FAILED) return 2;
    umask(0);
    for (worker = 0; worker < WORKERS; worker++) {
        if (fork() != 0) continue;
        CHECK(chdir(arguments[1 + worker % 2]));
        for (long round = 0; !shared->is_over; round++) worker < NAMERS ? use_names(round) : take_turn();
        return 0;
    }
    for (int server; scanf("%d", &server) == 1;) {
        wait_until_all_work();
        usleep(random() % 100000);
        if (kill(server, SIGKILL) < 0) fail("kill", strerror(errno));
        puts("killed");
        fflush(stdout);
    }
    shared->is_over = 1;
    for (int status; wait(&status) > 0;)
        if (status != 0) fail("a worker", "it died");
    long calls = 0;
    for (int at = 0; at < WORKERS; at++) calls += shared->calls[at];
    fprintf(stderr, "%ld calls, %ld turns at the mutex, %ld errors\n", calls, shared->turns, shared->errors);
    return shared->errors > 0 || shared->turns == 0;
}
