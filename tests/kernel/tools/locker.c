/* locker FILE: locks FILE as standard input says, a line at a time, and holds the locks until that ends.
 *
 *   fcntl try|wait|test read|write|unlock START LENGTH
 *   flock try|wait      read|write|unlock
 *
 * Each answer is a word, then the monotonic clock in microseconds before and after the call. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000LL + time.tv_nsec / 1000;
}

static int is(const char *word, const char *expected) { return strcmp(word, expected) == 0; }

int main(int count, char **arguments) {
    int file = count == 2 ? open(arguments[1], O_RDWR) : -1;
    if (file < 0) {
        perror("locker FILE");
        return 1;
    }
    char line[128], call[8], how[8], kind[8];
    while (fgets(line, sizeof line, stdin)) {
        struct flock lock = {.l_whence = SEEK_SET};
        if (sscanf(line, "%7s %7s %7s %ld %ld", call, how, kind, &lock.l_start, &lock.l_len) < 3) return 2;
        lock.l_type = is(kind, "read") ? F_RDLCK : is(kind, "write") ? F_WRLCK : F_UNLCK;
        int operation = is(kind, "read") ? LOCK_SH : is(kind, "write") ? LOCK_EX : LOCK_UN;
        int command = is(how, "wait") ? F_SETLKW : is(how, "test") ? F_GETLK : F_SETLK;

        long long before = now();
        int failed = is(call, "flock") ? flock(file, operation | (is(how, "wait") ? 0 : LOCK_NB))
                                       : fcntl(file, command, &lock);
        if (failed)
            printf("%s", strerrorname_np(errno));
        else if (command == F_GETLK && lock.l_type != F_UNLCK)
            printf("%s:%ld+%ld", lock.l_type == F_RDLCK ? "read" : "write", lock.l_start, lock.l_len);
        else
            printf("ok");
        printf(" %lld %lld\n", before, now());
        fflush(stdout);
    }
    return 0;
}
