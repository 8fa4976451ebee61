/* Determined's own test vectors for rungs, brackets and grids. */
#include "suite.h"

#include "config/axes.h"
#include "config/experiment.h"
#include "config/search.h"
#include "util/alloc.h"
#include "util/json.h"

static json_t *parse(const char *text)
{
    AUTO_FREE char *copy = xstrdup(text);
    for (char *at = copy; *at; at++)
        *at = *at == '\'' ? '"' : *at;
    json_t *value = json_loads(copy, 0, NULL);
    ck_assert_msg(value, "%s", copy);
    return value;
}

static const struct {
    const char *searcher, *brackets; /* each as rungs/trials/concurrency */
} PLANS[] = {
    {"'name':'async_halving','num_rungs':3,'divisor':3,'max_length':9,'max_trials':9",
     "1,3,9/9/0 "},
    {"'name':'async_halving','num_rungs':4,'divisor':2,'max_length':10,'max_trials':9",
     "1,2,5,10/9/0 "},
    {"'name':'async_halving','num_rungs':1,'divisor':3,'max_length':9,'max_trials':9", "9/9/0 "},
    {"'name':'async_halving','num_rungs':3,'divisor':3,'max_length':900,'max_trials':20,'max_"
     "concurrent_trials':0",
     "100,300,900/20/9 "},
    {"'name':'adaptive_asha','bracket_rungs':[1,2,3],'divisor':3,'max_length':9,'max_trials':20,'"
     "max_concurrent_trials':11",
     "1,3,9/12/4 3,9/5/4 9/3/3 "},
    {"'name':'adaptive_asha','bracket_rungs':[4,3],'divisor':3,'max_length':27,'max_trials':50",
     "1,3,9,27/35/0 3,9,27/15/0 "},
    {"'name':'adaptive_asha','bracket_rungs':[3,2],'max_length':16,'max_trials':50,'max_concurrent_"
     "trials':0",
     "1,4,16/37/13 4,16/13/13 "},
    {"'name':'adaptive_asha','bracket_rungs':[4,3,2],'max_length':64,'max_trials':100",
     "1,4,16,64/70/0 4,16,64/22/0 16,64/8/0 "},
    {"'name':'adaptive_asha','max_length':100,'max_trials':10,'max_concurrent_trials':2",
     "25,100/7/1 100/3/1 "},
    {"'name':'adaptive_asha','mode':'conservative','divisor':3,'max_length':1000,'max_trials':10,'"
     "max_concurrent_trials':5",
     "111,333,1000/7/2 333,1000/2/2 1000/1/1 "},
    {"'name':'adaptive_asha','time_metric':'t','max_time':1024,'max_trials':500,'max_concurrent_"
     "trials':16",
     "4,16,64,256,1024/354/6 16,64,256,1024/110/5 64,256,1024/36/5 "},
    {"'name':'adaptive_asha','mode':'aggressive','divisor':10,'max_length':1000,'max_trials':1000",
     "1,10,100,1000/1000/0 "},
};

START_TEST(brackets_are_determineds)
{
    AUTO_FREE char *text = xformat("{'command':'x','searcher':{%s}}", PLANS[_i].searcher);
    json_auto_t *config = parse(text);
    struct error err;
    struct experiment *experiment = experiment_from_config(config, &err);
    ck_assert_msg(experiment, "%s", err.text);
    struct search_plan plan = search_plan(experiment->config);
    AUTO_FREE char *shown = NULL;
    for (const struct bracket *bracket = plan.brackets;
         bracket < plan.brackets + plan.bracket_count; bracket++) {
        for (int i = 0; i < bracket->rung_count; i++)
            xappend(&shown, "%s%lld", i ? "," : "", (long long)bracket->rungs[i]);
        xappend(&shown, "/%d/%d ", bracket->trials, bracket->concurrency);
    }
    ck_assert_pstr_eq(shown, PLANS[_i].brackets);
    experiment_destroy(experiment);
}
END_TEST

static const char *const GRIDS[][2] = {
    {"'type':'int','minval':0,'maxval':20,'count':3", "[0,10,20]"},
    {"'type':'int','minval':0,'maxval':4,'count':9", "[0,1,2,3,4]"},
    {"'type':'int','minval':-4,'maxval':-2,'count':3", "[-4,-3,-2]"},
    {"'type':'int','minval':0,'maxval':10,'count':4", "[0,3,7,10]"},
    {"'type':'int','minval':0,'maxval':5,'count':1", "[3]"},
    {"'type':'double','minval':0,'maxval':2,'count':5", "[0.0,0.5,1.0,1.5,2.0]"},
    {"'type':'log','base':10,'minval':-3,'maxval':-2,'count':2", "[0.001,0.01]"},
    {"'type':'categorical','vals':[true,null,[1]]", "[true,null,[1]]"},
};

START_TEST(grid_points_are_determineds_and_survive_the_unit_scale)
{
    AUTO_FREE char *text = xformat("{'range':{%s}}", GRIDS[_i][0]);
    json_auto_t *axis = parse(text);
    json_auto_t *points = json_array();
    for (int64_t i = 0; i < axis_point_count(axis); i++)
        json_array_append_new(points, axis_point(axis, i));
    AUTO_FREE char *shown = json_to_text(points, 0);
    ck_assert_str_eq(shown, GRIDS[_i][1]);
    JSON_EACH(point, points) {
        json_auto_t *back = axis_from_unit(axis, axis_to_unit(axis, point));
        if (json_is_real(point))
            ck_assert_double_eq_tol(json_real_value(back), json_real_value(point), 1e-12);
        else
            ck_assert(json_equal(back, point));
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, brackets_are_determineds, 0, COUNT_OF(PLANS));
    tcase_add_loop_test(tests, grid_points_are_determineds_and_survive_the_unit_scale, 0,
                        COUNT_OF(GRIDS));
}
