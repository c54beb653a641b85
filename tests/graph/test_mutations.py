from collections import Counter

from tests.mutations import check_mutant, mutant


def test_damaged_files_are_read_as_onnx_reads_them_or_refused(tmp_path):
    outcomes = Counter(check_mutant(mutant(seed), tmp_path) for seed in range(500))
    assert outcomes["agrees"] > 100 and outcomes["both refuse"] > 100
