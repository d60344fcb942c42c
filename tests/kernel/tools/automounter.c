// The least of an automounter, which never unmounts:
//   automounter direct POINT SOURCE      binds SOURCE on POINT when that is entered
//   automounter indirect POINT SOURCE    binds SOURCE/NAME on POINT/NAME
#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include <linux/auto_fs.h>

int main(int count, char **arguments) {
    if (count != 4) errx(2, "usage: automounter direct|indirect POINT SOURCE");
    char options[128], from[PATH_MAX], to[PATH_MAX];
    int requests[2];
    // The kernel lets this process group past the mount points.
    if (setpgid(0, 0) || pipe(requests)) err(1, "cannot start");
    snprintf(options, sizeof options, "fd=%d,pgrp=%d,minproto=5,maxproto=5,%s", requests[1], getpgrp(), arguments[1]);
    if (mount("automounter", arguments[2], "autofs", 0, options)) err(1, "cannot mount %s", arguments[2]);
    int control = open(arguments[2], O_RDONLY);

    struct autofs_v5_packet request;
    while (read(requests[0], &request, sizeof request) == sizeof request) {
        const char *name = strcmp(arguments[1], "direct") ? request.name : "";
        snprintf(to, sizeof to, "%s/%s", arguments[2], name);
        snprintf(from, sizeof from, "%s/%s", arguments[3], name);
        if (!access(from, F_OK)) mkdir(to, 0755);
        int failed = mount(from, to, NULL, MS_BIND, NULL);
        ioctl(control, failed ? AUTOFS_IOC_FAIL : AUTOFS_IOC_READY, request.wait_queue_token);
    }
    err(1, "cannot read a request");
}
