from itertools import islice

from kestrel.system.clock import backoff


def test_pauses_double_up_to_the_longest_and_stay_there():
    pauses = list(islice(backoff(1.0, 5), 2000))
    assert pauses[:5] == [1, 2, 4, 5, 5]
    assert pauses[-1] == 5


def test_a_number_of_tries_ends_them():
    assert list(backoff(0.05, tries=4)) == [0.05, 0.1, 0.2, 0.4]
    assert list(backoff(1, 15, factor=4, tries=3)) == [1, 4, 15]
    assert list(backoff(1, tries=0)) == []


def test_the_first_pause_is_as_given():
    assert list(backoff(60, 30, tries=2)) == [60, 30]
