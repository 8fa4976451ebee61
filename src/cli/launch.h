#ifndef CLI_LAUNCH_H
#define CLI_LAUNCH_H

int cmd_launch(int argc, char **argv);

#endif
