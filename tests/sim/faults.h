/* What goes wrong, and when: at any time, or just as an agent is busy with something. */
#ifndef SIM_FAULTS_H
#define SIM_FAULTS_H

#include "engine.h"

void faults_begin(void);

/* The host is handling a message or about to write, so a fault now would fall in a narrow gap. */
void faults_tempt(struct host *host);

/* When all faults are over, with their pauses and partitions. It may still move later. */
double faults_end_s(void);

#endif
