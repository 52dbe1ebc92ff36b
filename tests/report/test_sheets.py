import csv

import pandas as pd

from enfpde.report.sheets import Sheet, as_csv, sheet_of, summarise_seeds


def test_seeds_are_averaged_and_one_that_blew_up_is_not_dropped():
    records = pd.DataFrame({"method": list("aabbc"), "t_in": [1e-3, 3e-3, 1e-3, None, 20]})
    sheet = sheet_of(summarise_seeds(records, ["method"], ["t_in"]), ["method"], ["t_in"])
    assert sheet.rows == [["a", "2.00e-3 ± 1.4e-3"], ["b", "–"], ["c", "2.00e1"]]


def test_names_stay_text_in_markdown():
    lines = Sheet(["t_in"], [["a|b\n<i>*c*</i> [d](e) _f_"]]).markdown().splitlines()
    assert lines == ["| t_in |", "|---|", r"| a\|b \<i\>\*c\*\</i\> \[d\](e) \_f\_ |"]


def test_names_stay_text_in_a_spreadsheet():
    table = pd.DataFrame({"field": ["=1+1", "@a", 'b,"c"'], "value": [-1.5, 2, 3]})
    assert list(csv.reader(as_csv(table).splitlines()))[1:] == [["'=1+1", "-1.5"], ["'@a", "2"], ['b,"c"', "3"]]
