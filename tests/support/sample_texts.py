"""Twenty short texts of different kinds, written for these tests."""

TEXTS = [
    "The mill stood where the valley narrowed, and a stone channel led the river past its wheel. In dry summers the "
    "miller worked at night, when the farms upstream had closed their sluices and the water rose again.",
    "I was charged twice for the same train ticket on Monday. Could you refund one of the payments to my card?",
    "def median(values):\n    ordered = sorted(values)\n    middle = len(ordered) // 2\n"
    "    if len(ordered) % 2:\n        return ordered[middle]\n"
    "    return (ordered[middle - 1] + ordered[middle]) / 2\n",
    "A tank holds 240 litres and loses 15 litres an hour. After 6 hours it holds 240 - 6 * 15 = 150 litres.",
    '{"order": 10482, "items": [{"name": "kettle", "price": 34.5}, {"name": "mug", "price": 6}], "paid": true}',
    "Le marché ouvre à sept heures, mais les meilleurs fromages sont déjà partis avant neuf heures.",
    "Der Zug nach München fährt heute wegen Bauarbeiten zwölf Minuten später ab.",
    "明天上午可能下雨,出门请带伞。",
    "Plants turn light into sugar. Their leaves take carbon dioxide from the air, their roots take water from the "
    "soil, and the oxygen that is left over escapes through the same small pores.",
    "SELECT country, COUNT(*) AS orders FROM sales WHERE year = 2023 GROUP BY country ORDER BY orders DESC;",
    "Dear Ms Okafor,\n\nThank you for your letter of 3 March. We have extended your lease by twelve months.\n\nYours,",
    "Whisk two eggs with a pinch of salt, melt the butter over a low heat, and stir until the curds just hold.",
    "| City | River |\n|---|---|\n| Paris | Seine |\n| Vienna | Danube |\n| Cairo | Nile |\n",
    "wow 😍 best pizza in town!!! waited 40 min tho... still 5/5 would go again",
    "The tenant shall keep the premises in good repair and shall not sublet them without the landlord's consent.",
    "2024-05-17 09:41:07 ERROR worker-3 connection reset by peer; retrying in 8 s (attempt 4 of 5)",
    '"Is anybody there?" she called. Nothing answered but the wind, which had found a loose slate on the roof.',
    "Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday, Monday, Tuesday, Wednesday",
    "If every square is a rectangle and this shape is not a rectangle, then it cannot be a square.",
    "Shares in the company fell by four per cent after it warned that shipping costs would cut its yearly profit.",
]
