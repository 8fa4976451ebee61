/* What members.c and parties.c share. */
#ifndef AGENT_MEMBERS_H
#define AGENT_MEMBERS_H

#include "agent/leader.h"

/* The other end of a link. */
struct member {
    struct leader *leader;
    struct link *link;
    int id; /* -1 until it has a seat */
    bool is_self;
    json_t *record;      /* from its hello */
    struct party *party; /* until that is set up */
    bool sets_up;
    struct member *prev, *next;
};

/* An agent's number. */
struct seat {
    struct member *member; /* NULL if it is lost, or has yet to come over from an earlier leader */
    json_t *backlog;       /* the commands for one that has yet to; else NULL */
};

struct members {
    struct listener *listener;
    struct member *all;
    struct seat *seats;
    int seat_count;
    int readmitted; /* lost agents that have another seat by now */
    struct party *parties;
    char *own_address; /* by which other nodes reached us */
    int predecessor;
    bool predecessor_is_silent;
    struct watch *predecessor_limit, *return_limit;
    int status; /* once dismissed */
};

/* Gives it the next number. */
void members_seat(struct member *member);

/* Tells it to exit, with `text` for its user unless that is NULL. */
void members_turn_away(struct member *member, int status, const char *text);

void parties_on_hello(struct member *member, const json_t *hello);
void parties_on_ready(struct member *member, const json_t *message);
void parties_on_loss(struct member *member);
void parties_clear(struct members *members);

#endif
