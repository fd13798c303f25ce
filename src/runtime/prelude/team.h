/* A team: threads that share the launches of one call. The runtime includes this after system.h, and exported code has
 * a copy of both.
 *
 * Every member walks the same launches, and cuts each into the same parts. A member runs its own share of the parts
 * from the front. When it has to wait, it first takes what is left of other shares, from the back. It waits for a
 * number of parts to be finished and never for a thread, so a member that is late finds its work done and catches up.
 */
#ifndef EINLOOM_TEAM_H
#define EINLOOM_TEAM_H

enum {
    MOST_MEMBERS = 512,
    MOST_OPEN_LAUNCHES = 4, /* Between two waits. */
    MOST_SHARE_PARTS = 8,   /* A member then idles for about a sixteenth of a launch at worst. */
    TEAM_TALLIES = 8,       /* Few members add to each, and a waiting one reads them all in about the time of one. */
};

/* Two cache lines, since processors fetch them in pairs. */
#define OWN_LINES __attribute__((aligned(128)))

/* What the others know of a member. */
typedef struct OWN_LINES {
    /* For each open launch: its number, and the parts of this share that are taken from the front and from the back. */
    union Claim {
        uint64_t word;
        struct {
            uint64_t launch : 48, front : 8, back : 8;
        } taken;
    } claims[MOST_OPEN_LAUNCHES];
    pthread_t thread;
    int processor;
    bool has_work, is_moving;
} Seat;

typedef struct {
    struct OWN_LINES {
        uint64_t parts;
    } finished[TEAM_TALLIES];
    unsigned alarm OWN_LINES; /* It changes when sleepers should wake. */
    bool has_sleepers, is_cancelled;
    bool has_stalled; /* Members then keep their seats' processors up to date, which some systems make slow. */
    Seat *seats;
    int size;
    /* In nanoseconds. The second and third are the first member's. */
    int64_t started_at OWN_LINES, joined_at, left_at;
    bool is_metered;
    int64_t used; /* If it is metered: the processor time of all members. */
} Team;

/* How a kernel may be cut. See Sharing in the compiler. */
typedef struct {
    int64_t tasks, blocks;
    int width, parts;
} Division;

typedef void TeamKernel(void *const *buffers, const int64_t *integers, char *scratch, int part, int parts);

typedef struct {
    TeamKernel *kernel;
    void *const *buffers; /* Both arrays must last until the next wait. */
    const int64_t *integers;
    int parts, width;
    uint64_t number;
} Launch;

/* What only the member itself knows. */
typedef struct {
    Team *team;
    int number, count;
    char *scratch;
    uint64_t *tally;
    uint64_t launches, expected, seen; /* The last two count parts: those launched, and those known to be finished. */
    Launch open[MOST_OPEN_LAUNCHES];
    int open_count;
    int64_t used_before; /* If the team is metered. */
} Member;

#define PEEK(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define POKE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define SWAP(place, value) __atomic_exchange_n(&(place), value, __ATOMIC_SEQ_CST)

/* Starting and ending. */

/* OpenMP's threads spin without yielding while a region starts and ends. If they must take turns on a processor, each
 * call then loses whole time slices, and fewer threads are faster. This is a calling thread's record of that. */
static __thread struct {
    int64_t lost, used,
        offered; /* Nanoseconds since stalls began: in them, of the teams' work, and of their threads. */
    int64_t until;
    int most;
} crowding;

/* The size for a new team, which needs that many seats. */
static inline int team_size(int wanted) {
    if (crowding.most && nanoseconds_on(CLOCK_MONOTONIC) > crowding.until)
        crowding.most = 0;
    int most = crowding.most ? crowding.most : MOST_MEMBERS;
    return wanted < most ? wanted : most;
}

static inline void team_start(Team *team, Seat *seats, int size) {
    team->is_cancelled = false;
    team->size = size;
    if (size == 1)
        return;
    for (int n = 0; n < TEAM_TALLIES; n++)
        team->finished[n].parts = 0;
    for (int n = 0; n < size; n++) {
        for (int place = 0; place < MOST_OPEN_LAUNCHES; place++)
            seats[n].claims[place].word = 0;
        seats[n].has_work = seats[n].is_moving = false;
    }
    team->alarm = 0;
    team->has_sleepers = team->has_stalled = false;
    team->seats = seats;
    team->is_metered = crowding.lost > 0;
    team->used = 0;
    team->started_at = nanoseconds_on(CLOCK_MONOTONIC);
}

/* `count` may be less than the team's size. */
static inline void team_join(Member *member, Team *team, int number, int count, char *scratch) {
    member->team = team;
    member->number = number;
    member->count = count;
    member->scratch = scratch;
    member->tally = &team->finished[count <= TEAM_TALLIES ? number : number * TEAM_TALLIES / count].parts;
    member->launches = member->expected = member->seen = 0;
    member->open_count = 0;
    member->used_before = 0;
    if (team->size == 1)
        return;
    team->seats[number].thread = pthread_self();
    POKE(team->seats[number].processor, current_processor());
    if (team->is_metered)
        member->used_before = nanoseconds_on(CLOCK_THREAD_CPUTIME_ID);
    if (number == 0)
        team->joined_at = nanoseconds_on(CLOCK_MONOTONIC);
}

/* If stalls keep coming, and the threads get no more time than about half as
 * many would, teams are halved for a second. A shorter delay than a stall is only that of waking a thread. */
static inline void note_crowding(const Team *team, int64_t now) {
    enum { SHORTEST_STALL = 500000, LONGEST_STALL = 8000000, BEARABLE_LOSS = 20000000, RESPITE = 1000000000 };
    enum { BEARABLE_SHARE = 32 }; /* One part in so many of the calls' time. */
    int64_t delay = team->joined_at - team->started_at + now - team->left_at;
    if (delay >= SHORTEST_STALL)
        crowding.lost += delay < LONGEST_STALL ? delay : LONGEST_STALL;
    crowding.lost -= (now - team->started_at) / BEARABLE_SHARE;
    crowding.used += team->used;
    crowding.offered += team->is_metered ? (now - team->started_at) * team->size : 0;
    if (crowding.lost > BEARABLE_LOSS && (double)crowding.used < 0.55 * (double)crowding.offered) {
        crowding.most = team->size / 2;
        crowding.until = now + RESPITE;
    }
    if (crowding.lost < 0 || crowding.lost > BEARABLE_LOSS)
        crowding.lost = crowding.used = crowding.offered = 0;
}

/* For the calling thread, after the region. */
static inline void team_end(const Team *team) {
    if (team->size > 1 && !team->is_cancelled)
        note_crowding(team, nanoseconds_on(CLOCK_MONOTONIC));
}

/* Taking parts. */

/* Takes the next of a share's parts, and returns its place in the share; or -1 if none is left. */
static inline int take_part(union Claim *claim, uint64_t launch, int parts, bool from_back) {
    union Claim old = {__atomic_load_n(&claim->word, __ATOMIC_RELAXED)}, next;
    do {
        next.word = old.taken.launch < launch ? 0 : old.word;
        if (old.taken.launch > launch || next.taken.front + next.taken.back >= parts)
            return -1;
        next.taken.launch = launch;
        next.taken.front += !from_back;
        next.taken.back += from_back;
    } while (
        !__atomic_compare_exchange_n(&claim->word, &old.word, next.word, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
    return from_back ? parts - next.taken.back : next.taken.front - 1;
}

static inline void start_work(Member *member) {
    Seat *seat = &member->team->seats[member->number];
    if (PEEK(member->team->has_stalled))
        POKE(seat->processor, current_processor());
    POKE(seat->has_work, true);
}

static inline void report_parts(Member *member, int parts) {
    POKE(member->team->seats[member->number].has_work, false);
    if (parts)
        __atomic_fetch_add(member->tally, (uint64_t)parts, __ATOMIC_SEQ_CST);
}

/* Runs all that it can take of one member's share of an open launch. */
static inline void work_on_share(Member *member, int place, int owner) {
    const Launch *launch = &member->open[place];
    Seat *seats = member->team->seats;
    int first = launch->parts * owner / launch->width, parts = launch->parts * (owner + 1) / launch->width - first;
    int done = 0;
    for (int part; (part = take_part(&seats[owner].claims[place], launch->number, parts, owner != member->number)) >= 0;
         done++) {
        start_work(member);
        launch->kernel(launch->buffers, launch->integers, member->scratch, first + part, launch->parts);
    }
    if (done)
        report_parts(member, done);
}

/* Each member starts with its neighbour, so that few take from one share at a time. */
static inline void help_others(Member *member, bool beyond_width) {
    for (int place = 0; place < member->open_count; place++) {
        int width = member->open[place].width;
        for (int n = 1; n <= width && (beyond_width || member->number < width); n++)
            work_on_share(member, place, (member->number + n) % width);
    }
}

/* Waiting. */

static inline bool is_finished(Member *member) {
    uint64_t parts = 0;
    for (int n = 0; n < TEAM_TALLIES && n < member->count; n++)
        parts += __atomic_load_n(&member->team->finished[n].parts, __ATOMIC_SEQ_CST);
    member->seen = parts;
    return parts >= member->expected;
}

static inline void wake_sleepers(Team *team) {
    if (!__atomic_load_n(&team->has_sleepers, __ATOMIC_SEQ_CST) || !SWAP(team->has_sleepers, false))
        return;
    __atomic_fetch_add(&team->alarm, 1, __ATOMIC_SEQ_CST);
    wake_all_at(&team->alarm);
}

static inline void sleep_until_finished(Member *member) {
    Team *team = member->team;
    unsigned alarm = PEEK(team->alarm);
    (void)SWAP(team->has_sleepers, true);
    if (!is_finished(member) && !PEEK(team->is_cancelled))
        sleep_while_equal(&team->alarm, alarm);
}

/* A member that has lost its processor to another program, with a part in hand, would hold up the team for a whole time
 * slice, which the system does not cut short. So an idle member gives it its own processor, and queues for the other.
 */
static inline bool trade_processors(Seat *own, Seat *other) {
    int here = current_processor(), there = PEEK(other->processor);
    POKE(own->processor, here);
    if (there == here || SWAP(own->is_moving, true))
        return false;
    bool has_moved = false;
    if (!SWAP(other->is_moving, true)) {
        has_moved = PEEK(other->has_work) && move_thread(other->thread, here);
        if (has_moved)
            POKE(other->processor, here);
        POKE(other->is_moving, false);
    }
    bool has_traded = has_moved && move_thread(own->thread, there);
    if (has_traded)
        POKE(own->processor, there);
    POKE(own->is_moving, false);
    return has_traded;
}

/* Looks at the next member after `watched` that has a part in hand, and returns whether that one is running now. */
static inline bool look_at_next(const Member *member, int *watched) {
    Seat *seats = member->team->seats;
    for (int n = 0; n < member->count; n++) {
        *watched = (*watched + 1) % member->count;
        if (!PEEK(seats[*watched].has_work))
            continue;
        Pace pace = watch_thread(seats[*watched].thread);
        if (pace != PACE_STALLED)
            return pace == PACE_RUNNING;
        POKE(member->team->has_stalled, true);
        return trade_processors(&seats[member->number], &seats[*watched]);
    }
    return false;
}

/* A member spins for a microsecond or two before it touches other shares, since most launches end within that and a
 * part runs best where its data is. It spins for some tens more, which covers the skew of a well-balanced launch. Then
 * it yields its processor, unless it sees the work getting done: a yield gives away the rest of a time slice. After
 * about a millisecond it sleeps. */
static inline void wait_for_parts(Member *member) {
    enum { SPINS_BEFORE_HELPING = 40, SPINS = 1000, YIELDS = 2000, YIELDS_BETWEEN_LOOKS = 128, SPINS_IN_YIELD = 16 };
    int watched = member->number;
    bool is_under_way = false;
    for (int tries = 0; !is_finished(member) && !PEEK(member->team->is_cancelled); tries += tries < SPINS + YIELDS) {
        if (tries == SPINS_BEFORE_HELPING || tries == SPINS - 1)
            help_others(member, tries > SPINS_BEFORE_HELPING);
        if (tries < SPINS) {
            relax();
        } else if (tries == SPINS + YIELDS) {
            look_at_next(member, &watched);
            sleep_until_finished(member);
        } else if ((tries - SPINS) % YIELDS_BETWEEN_LOOKS == 0) {
            is_under_way = look_at_next(member, &watched);
        } else if (is_under_way) {
            for (int n = 0; n < SPINS_IN_YIELD; n++)
                relax();
        } else {
            sched_yield();
        }
    }
    wake_sleepers(member->team);
}

/* Returns when all that was launched is finished; or, with false, when the team is cancelled. */
static inline bool team_wait(Member *member) {
    if (member->seen < member->expected)
        wait_for_parts(member);
    member->open_count = 0;
    return !PEEK(member->team->is_cancelled);
}

/* The same, but it also waits for every member to come this far. */
static inline bool team_barrier(Member *member) {
    if (member->count > 1) {
        member->expected += (uint64_t)member->count;
        report_parts(member, 1);
    }
    return team_wait(member);
}

/* Members wait for each other here, where they yield, and so hardly at all at the end of the region. */
static inline void team_leave(Member *member) {
    Team *team = member->team;
    if (team->size == 1 || PEEK(team->is_cancelled))
        return;
    team_barrier(member);
    if (team->is_metered)
        __atomic_fetch_add(&team->used, nanoseconds_on(CLOCK_THREAD_CPUTIME_ID) - member->used_before,
                           __ATOMIC_RELAXED);
    if (member->number == 0)
        team->left_at = nanoseconds_on(CLOCK_MONOTONIC);
}

/* Ends every wait, now and later. Returns true to the first caller. */
static inline bool team_cancel(Team *team) {
    bool is_first = !SWAP(team->is_cancelled, true);
    if (team->size > 1)
        wake_sleepers(team);
    return is_first;
}

/* Launching. At most MOST_OPEN_LAUNCHES of either kind come between two waits. */

/* As many parts for each member as cost little, or cut no block. */
static inline int count_parts(Division division, int width) {
    int each = MOST_SHARE_PARTS;
    while (each > 1 && width * each > division.parts && division.blocks % (width * each))
        each /= 2;
    return width * each < division.tasks ? width * each : (int)division.tasks;
}

/* Runs this member's share. The others' may still be running when it returns. */
static inline void team_launch(Member *member, Launch launch, Division division) {
    int width = member->count < division.width ? member->count : division.width;
    if (member->count == 1) {
        launch.kernel(launch.buffers, launch.integers, member->scratch, 0, 1);
        return;
    }
    division.tasks = division.tasks < 1 ? 1 : division.tasks;
    launch.width = width < division.tasks ? width : (int)division.tasks;
    launch.parts = count_parts(division, launch.width);
    launch.number = ++member->launches;
    member->expected += (uint64_t)launch.parts;
    member->open[member->open_count++] = launch;
    if (member->number < launch.width)
        work_on_share(member, member->open_count - 1, member->number);
}

/* Whether this member is the one to do some work that is not shared, after which it calls team_finish_alone. The work
 * goes to the first member, whose cache has its data. With `may_pass`, the second takes it if the first is late. */
static inline bool team_start_alone(Member *member, bool may_pass) {
    enum { SPINS_BEFORE_TAKING = 400 };
    if (member->count == 1)
        return true;
    Seat *seats = member->team->seats;
    uint64_t number = ++member->launches;
    union Claim *claim = &seats[0].claims[member->open_count];
    member->open[member->open_count++].width = 0;
    member->expected++;
    if (member->number > (may_pass ? 1 : 0))
        return false;
    for (int tries = 0; member->number && tries < SPINS_BEFORE_TAKING; tries++) {
        union Claim now = {PEEK(claim->word)};
        if (now.taken.launch >= number)
            return false;
        relax();
    }
    if (take_part(claim, number, 1, false) < 0)
        return false;
    start_work(member);
    return true;
}

static inline void team_finish_alone(Member *member) {
    if (member->count > 1)
        report_parts(member, 1);
}

#endif
