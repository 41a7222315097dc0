from harness.demo import check_demo


def test_the_demo_script_does_what_it_says(installation):
    check_demo(installation)
