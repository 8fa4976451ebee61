/* Starting our helper programs, and the one place where children are reaped. */
#ifndef LOOP_CHILD_H
#define LOOP_CHILD_H

#include "util/error.h"

#include <jansson.h>
#include <sys/types.h>

enum { CHILD_FDS_MAX = 6 };

typedef void child_fn(void *context, int wait_status);

struct child_spec {
    const json_t *argv; /* strings; the first names a program in libexec */
    const json_t *env;  /* an object of strings */
    /* The child's descriptors from 0 up. -1 gives /dev/null. */
    int fds[CHILD_FDS_MAX];
    int fd_count;
    child_fn *on_exit;
    void *context;
};

/* The child gets a session of its own, so a terminal's signals reach only us. */
pid_t child_spawn(const struct child_spec *spec, struct error *err);

/* Drops the callback of a child that may still be running. */
void child_forget(pid_t pid);

/* A connected pair of local sockets. */
int child_socket_pair(int ends[2], struct error *err);

/* This process's environment, as a new object. Its strings need not be UTF-8. */
json_t *child_environment(void);

/* The directory that holds the dettrain program. */
const char *child_bin_dir(void);

/* The path of a program or file in libexec, which the caller frees. */
char *child_libexec_path(const char *name);

/* "exit code 3" or "signal SIGKILL", which the caller frees. */
char *child_describe_status(int wait_status);

#endif
